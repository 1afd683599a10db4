# The image for the server, the CPU workers and their runs. From the repository root:
#   docker build -f infra/cpu.Dockerfile -t fairbios:cpu .
FROM python:3.14-slim

# PyPI's torch depends on gigabytes of CUDA libraries. To omit them, pass the index of CPU
# wheels from PyTorch's installation page: --build-arg TORCH_INDEX_URL=...
ARG TORCH_INDEX_URL
RUN --mount=source=constraints.txt,target=/constraints.txt \
    pip install --no-cache-dir --constraint /constraints.txt \
    ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} torch
RUN --mount=target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[cloud,dask,s3]"

RUN useradd --create-home --uid 10001 fairbios && install -d -o fairbios /data
# A numeric UID, so that Kubernetes can verify that the user is not root.
USER 10001
WORKDIR /data
ENV DO_NOT_TRACK=1
CMD ["fairbios", "--help"]
