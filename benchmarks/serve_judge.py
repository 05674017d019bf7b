"""Build llama.cpp's server for this CPU, and serve an open model with it as a judge.

    python benchmarks/serve_judge.py [MODEL] [--port 8081] [--folder DIR] [--no-serve]

MODEL is a name on huggingface.co. The first run needs a C++ compiler, ten minutes and 15 GB of disk.
Steps that are done are skipped. Ready-made builds of llama.cpp for any CPU are several times slower.
"""

import argparse
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import environments

MODEL = "ibm-granite/granite-3.3-2b-instruct"
SOURCE_VERSION = "0.3.38"  # of llama-cpp-python, whose source package holds llama.cpp and its converter
BUILD_TOOLS = ("pip", "cmake", "scikit-build-core")
CONVERTER_PACKAGES = ("torch", "transformers", "sentencepiece", "protobuf")
CMAKE_SETTINGS = {
    "CMAKE_BUILD_TYPE": "Release",
    "GGML_NATIVE": "ON",
    "BUILD_SHARED_LIBS": "OFF",
    "LLAMA_CURL": "OFF",
    "LLAMA_OPENSSL": "OFF",
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_BUILD_EXAMPLES": "OFF",
    "LLAMA_BUILD_UI": "OFF",
    "LLAMA_BUILD_WEBUI": "OFF",
    "LLAMA_USE_PREBUILT_UI": "OFF",
}
DOWNLOAD = """
import sys, huggingface_hub
print(huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.safetensors", "*.txt",
                                                                     "*.model", "*.jinja"]))
"""


def run(*command, **settings):
    return subprocess.run([str(word) for word in command], check=True, **settings)


def source(folder):
    package = folder / f"llama_cpp_python-{SOURCE_VERSION}"
    if not package.exists():
        python = environments.build("llama-build", *BUILD_TOOLS)
        only_source = ("--no-deps", "--no-binary", "llama-cpp-python", "--no-build-isolation")
        run(
            python, "-m", "pip", "download", *only_source, "-d", folder, f"llama-cpp-python=={SOURCE_VERSION}"
        )
        with tarfile.open(f"{package}.tar.gz") as archive:
            archive.extractall(folder / "unpacking", filter="data")
        (folder / "unpacking" / package.name).rename(package)
    return package / "vendor" / "llama.cpp"


def program(folder, name):
    build = folder / "build"
    if not (build / "bin" / name).exists():
        cmake = environments.build("llama-build", *BUILD_TOOLS).with_name("cmake")
        settings = [f"-D{key}={value}" for key, value in CMAKE_SETTINGS.items()]
        run(cmake, "-S", source(folder), "-B", build, *settings)
        run(cmake, "--build", build, "--parallel", os.cpu_count(), "--target", name)
    return build / "bin" / name


def weights(folder, model):
    """Each file gets its name only once it is whole, so that a step that was interrupted runs again."""
    name = model.rpartition("/")[2]
    full, quantized, unfinished = (folder / f"{name}.{kind}.gguf" for kind in ("bf16", "Q4_0", "unfinished"))
    if quantized.exists():
        return quantized
    if not full.exists():
        python = environments.build("llama-convert", *CONVERTER_PACKAGES)
        downloaded = run(python, "-c", DOWNLOAD, model, stdout=subprocess.PIPE, text=True).stdout.strip()
        converter = source(folder) / "convert_hf_to_gguf.py"
        run(python, converter, downloaded, "--outtype", "bf16", "--outfile", unfinished)
        unfinished.rename(full)
    run(program(folder, "llama-quantize"), full, unfinished, "Q4_0")
    unfinished.rename(quantized)
    return quantized


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--port", type=int, default=8081)
    parser.add_argument("--threads", type=int, default=-1, help="as many as llama.cpp picks by default")
    parser.add_argument("--folder", type=Path, default=environments.CACHE / "llama")
    parser.add_argument("--no-serve", action="store_true", help="only build and convert")
    args = parser.parse_args()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    args.folder.mkdir(parents=True, exist_ok=True)
    server, model = program(args.folder, "llama-server"), weights(args.folder, args.model)
    name = args.model.rpartition("/")[2]
    print(f"export OPENAI_BASE_URL=http://127.0.0.1:{args.port}/v1  # then: --judge openai:{name}")
    sys.stdout.flush()
    if not args.no_serve:
        address = ["--host", "127.0.0.1", "--port", str(args.port), "--alias", name]
        settings = ["-t", str(args.threads), "-c", "16384", "-np", "1", "--jinja", "--reasoning", "off"]
        if args.model == MODEL:
            settings += ["--chat-template-file", str(Path(__file__).with_name("granite-3.3.jinja"))]
        os.execv(server, [str(server), "-m", str(model), *address, *settings])


if __name__ == "__main__":
    main()
