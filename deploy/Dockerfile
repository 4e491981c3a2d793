# From the repository's root:
#   docker build -f deploy/Dockerfile -t joyride:cpu .
#   docker build -f deploy/Dockerfile -t joyride:cuda --build-arg TORCH_INDEX=https://pypi.org/simple .
# PyPI's torch brings its own CUDA libraries, so both start from the same small image.
FROM python:3.11-slim-bookworm

# wget is for the health checks, KubeRay's among them. learner.compile needs gcc on a GPU, and g++ on a CPU.
RUN apt-get update && apt-get install -y --no-install-recommends g++ gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
COPY constraints.txt /source/
RUN pip install --no-deps --constraint /source/constraints.txt --index-url "$TORCH_INDEX" torch
COPY . /source
# KubeRay submits jobs through a server that only ray[default] has.
RUN pip install --constraint /source/constraints.txt /source "ray[default]" && rm -r /source

RUN useradd --create-home --uid 1000 joyride
USER 1000
WORKDIR /home/joyride
# With this file in place, Ray does not ask metadata addresses which cloud it is on.
RUN mkdir runs && echo '{}' > ray_bootstrap_config.yaml
# Compiles the CPU's loops now, for containers on the same kind of processor.
RUN python -m joyride.runtime.compile_kernels
CMD ["joyride", "--help"]
