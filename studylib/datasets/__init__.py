"""What models train on: synthetic batches, Fashion-MNIST and folders of images."""
