"""The numbers behind the plots and the explanations."""
