"""throng-import: turns a PyTorch model into the .pt2 file that Throng trains."""
