"""Serves the ONNX build of all-MiniLM-L6-v2 as an OpenAI-compatible `/v1/embeddings` route.

It needs `onnxruntime`, `tokenizers` and `huggingface-hub`, and prints its URL when it listens.
"""

import functools
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # as sentence-transformers truncates for this model


class Encoder:
    def __init__(self):
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        tokenizer.truncation, tokenizer.padding = Truncation(max_length=MAX_TOKENS), None
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        model_path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
        self._session = onnxruntime.InferenceSession(model_path, options)
        self.embed_text = functools.cache(self.embed_text)  # Each database sends the same texts.

    def embed_text(self, text):
        """Return the mean of the token vectors of `text`."""
        ids = np.array([self._tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return self._session.run(None, inputs)[0][0].mean(axis=0)


class EmbeddingHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        data = [
            {"index": index, "embedding": self.server.encoder.embed_text(text).tolist()}
            for index, text in enumerate(texts)
        ]
        body = json.dumps({"object": "list", "data": data}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), EmbeddingHandler)
    server.encoder = Encoder()
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
