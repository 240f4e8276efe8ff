"""PyTorch models: built-in twins, libraries' and users' own. Only a PyTorch worker imports these."""
