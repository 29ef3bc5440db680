"""DeePMD-kit's DPA3 models, trained and run on Oarlock."""
