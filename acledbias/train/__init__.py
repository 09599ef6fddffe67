"""The paper's two adapted models as recipes, and an objective that trains actor bias out."""
