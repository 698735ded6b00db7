import os

# Most tests compare bit for bit with values on the CPU. This must be set before torch looks for a GPU.
if not os.environ.get("TEST_CUDA"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
