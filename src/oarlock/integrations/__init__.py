"""Other packages' models on Oarlock. Each needs the extra of its name."""
