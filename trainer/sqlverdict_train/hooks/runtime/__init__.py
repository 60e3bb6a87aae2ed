"""What calls the hooks, and what is recorded whichever of them are on."""
