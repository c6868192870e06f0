"""Reading training data: arrays, images, texts and chats."""
