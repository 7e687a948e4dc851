"""What the libraries' calls append to the draft. `libraries` gives each of them its names and signatures."""
