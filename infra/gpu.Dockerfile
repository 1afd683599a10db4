# The image for runs of the train flow. From the repository root:
#   docker build -f infra/gpu.Dockerfile -t fairbios:gpu .
# torch installs the CUDA libraries. The host needs NVIDIA's driver and container toolkit.
FROM python:3.14-slim

# Triton, which torch uses for some GPU kernels, compiles a C module when it first runs.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
# PyPI's torch is built for CUDA 13, which needs driver 580 or later. For an older driver, pass the
# index of a CUDA 12 build from PyTorch's installation page: --build-arg TORCH_INDEX_URL=...
ARG TORCH_INDEX_URL
RUN --mount=source=constraints.txt,target=/constraints.txt \
    pip install --no-cache-dir --constraint /constraints.txt \
    ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} torch
RUN --mount=target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[s3]"

RUN useradd --create-home --uid 10001 fairbios && install -d -o fairbios /data
# A numeric UID, so that Kubernetes can verify that the user is not root.
USER 10001
WORKDIR /data
# Some Kubernetes clusters mount the driver's libraries under /usr/local/nvidia.
ENV DO_NOT_TRACK=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
CMD ["fairbios", "--help"]
