"""Results as text: captions, the verdict, findings and terminal output."""
