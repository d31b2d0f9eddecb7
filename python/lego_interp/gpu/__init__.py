"""`python -m lego_interp.gpu`: check CUDA, time it, and train the paper's minimal models at full width."""
