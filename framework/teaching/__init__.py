"""What a class needs beyond the diagnostics: lessons, the backward pass step by step, and its memory."""
