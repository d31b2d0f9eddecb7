"""Refusing any PyTorch but the one that the native module was built for, before that is loaded."""

import torch
from lego_interp_command import mismatch

if problem := mismatch(torch.__version__):
    raise ImportError(problem)
