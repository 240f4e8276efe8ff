"""The style, marks (`draw`), pieces of a page (`show`) and phrases (`words`) that any study can use."""
