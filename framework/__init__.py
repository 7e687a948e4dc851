"""stopgrad: a debugger for gradients."""
