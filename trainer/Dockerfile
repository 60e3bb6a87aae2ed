# Build from the repository's root: docker build -f trainer/Dockerfile .
# docs/containers.md describes the arguments.
# Not the slim image: on a GPU, Triton compiles its kernels and needs a C compiler.
ARG BASE=python:3.11
FROM ${BASE}
WORKDIR /src
ENV PATH=/opt/sqlverdict/bin:$PATH \
    HF_HOME=/models

# The dependencies take gigabytes, so they come first and outlast a change to the source.
COPY pyproject.toml constraints.txt ./
RUN python -m venv /opt/sqlverdict \
 && pip install --no-cache-dir --constraint constraints.txt uv
ARG EXTRA=train
ARG TORCH_BUILD=
ARG PACKAGES=
# vLLM needs other versions than those in constraints.txt.
RUN uv pip install --python /opt/sqlverdict --no-cache --compile-bytecode \
    --requirements pyproject.toml --extra "$EXTRA" $PACKAGES \
    $([ "$EXTRA" = vllm ] || echo --constraints constraints.txt) \
    ${TORCH_BUILD:+--torch-backend "$TORCH_BUILD"}

COPY README.md LICENSE ./
COPY reward_server/sqlverdict reward_server/sqlverdict
COPY trainer/sqlverdict_train trainer/sqlverdict_train
COPY db db
COPY data/shop data/shop
RUN pip install --no-cache-dir --no-deps .
# A new named volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --create-home trainer \
 && install --directory --owner=trainer /runs /models
USER trainer
WORKDIR /runs
CMD ["sqlverdict", "train", "--help"]
