"""What spans the parts: creating a hub, serving it, and the demo."""
