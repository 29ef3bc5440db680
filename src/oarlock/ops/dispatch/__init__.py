"""What every operator shares: its decorator, promotion, devices and autocast."""
