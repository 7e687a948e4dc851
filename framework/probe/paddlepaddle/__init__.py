"""The loop model's backend for Paddle's dynamic mode, 2.6 and 3.x. Only this package imports Paddle."""
