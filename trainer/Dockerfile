# Build from the repository's root: docker build -f trainer/Dockerfile .
# Not the slim image: on a GPU, Triton compiles its kernels and needs a C compiler.
FROM python:3.11
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY reward_server/sqlverdict reward_server/sqlverdict
COPY trainer/sqlverdict_train trainer/sqlverdict_train
COPY db db
COPY data/shop data/shop
RUN python -m venv /opt/sqlverdict \
 && /opt/sqlverdict/bin/pip install --no-cache-dir --constraint constraints.txt ".[train]"
# A new named volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --create-home trainer \
 && install --directory --owner=trainer /runs /models
ENV PATH=/opt/sqlverdict/bin:$PATH \
    HF_HOME=/models
USER trainer
WORKDIR /runs
CMD ["sqlverdict", "train", "--help"]
