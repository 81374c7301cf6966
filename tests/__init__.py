import os

import torch

# Triton reads this when it is imported, which transformers brings about.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# cuDNN would round a vision tower's first layer to TF32 in some batch sizes, and not in others.
torch.backends.cudnn.allow_tf32 = False
