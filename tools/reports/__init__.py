"""Text, HTML and plot reports."""
