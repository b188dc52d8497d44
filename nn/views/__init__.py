"""Ways to look at a pass: explanations, drawings, an interactive page and plots."""
