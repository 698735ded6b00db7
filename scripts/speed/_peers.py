"""Runs sentence-transformers' back ends for `exports`, in an environment of their own, since they pin transformers 4.

It takes an encoder's name and a scratch folder. Each line that it reads is [back end, texts, whether to return the
vectors], and it answers with one line.
"""

import json
import os
import sys
from contextlib import redirect_stdout

# Either would otherwise report its use to its maker.
os.environ.update(CI="true", ORT_DISABLE_TELEMETRY="1")


def back_ends(encoder: str, folder: str) -> dict[str, object]:
    import onnxruntime
    import torch
    from sentence_transformers import SentenceTransformer, export_dynamic_quantized_onnx_model

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    SentenceTransformer(encoder).save(folder)
    full = SentenceTransformer(folder, backend="onnx", model_kwargs={"session_options": options})
    export_dynamic_quantized_onnx_model(full, "avx512_vnni", folder)
    in_int8 = {"session_options": options, "file_name": "onnx/model_qint8_avx512_vnni.onnx"}
    threads = {"ov_config": {"INFERENCE_NUM_THREADS": torch.get_num_threads()}}
    return {
        "OpenVINO": SentenceTransformer(folder, backend="openvino", model_kwargs=threads),
        "ONNX in int8": SentenceTransformer(folder, backend="onnx", model_kwargs=in_int8),
    }


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        models = back_ends(*sys.argv[1:])
    for line in sys.stdin:
        name, texts, returns_vectors = json.loads(line)
        vectors = models[name].encode(texts)  # type: ignore[attr-defined]
        print(json.dumps(vectors.tolist() if returns_vectors else None), flush=True)
