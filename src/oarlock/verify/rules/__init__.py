"""What each Paddle API means. Every module here is a family of rules, and is found by name."""
