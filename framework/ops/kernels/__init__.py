"""One module a family. An op's proto, checks, kernel and grad maker sit together."""
