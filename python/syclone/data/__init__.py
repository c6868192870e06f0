"""Reading training data: arrays, files and folders of images."""
