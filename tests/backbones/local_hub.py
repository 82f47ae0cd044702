"""A Hugging Face hub on loopback that notes what it is asked for, and weights to put on it."""

import hashlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import safetensors.torch
import torch
from cli import TINY

NAME = "test_resnet.r160_in1k"
SMALL = (*TINY, "data.tracks=2", "data.frames=1")
TIMM = ("model=timm", f"model.name={NAME}", "data.size=32")


def made_up_weights(name=NAME, seed=0):
    """As the hub has them. No layer is as timm initialises it, so one that is not loaded shows."""
    import timm

    torch.manual_seed(seed)
    weights = timm.create_model(name).state_dict().items()
    return safetensors.torch.save(
        {k: v + 0.02 * torch.rand(v.shape) if v.is_floating_point() else v for k, v in weights}
    )


class Hub(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cache, self.files, self.requests = cache, {}, []
        self.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(cache),
            "HF_HUB_CACHE": str(cache / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_ETAG_TIMEOUT": str(10**9),
            "no_proxy": "127.0.0.1",
        }

    def publish(self, seed=0):
        self.files[f"/timm/{NAME}/resolve/main/model.safetensors"] = made_up_weights(seed=seed)

    @property
    def downloads(self):
        return [path for method, path in self.requests if method == "GET" and path in self.files]


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        content = self.server.files.get(self.path, b"")
        self.send_response(200 if content else 404)
        self.send_header("Content-Length", str(len(content)))
        if content:
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("X-Repo-Commit", hashlib.sha1(content).hexdigest())
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass
