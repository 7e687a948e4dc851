"""One module for each kind of mechanical change. Each class yields its candidates, the likeliest first."""
