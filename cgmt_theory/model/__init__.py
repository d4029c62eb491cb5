"""What is studied: data, augmentations, losses and labels. Imports no other layer."""
