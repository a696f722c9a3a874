# A worker image with tokenmill's kernels already compiled. UNTESTED: it has not been built.
#
#   docker build --build-arg EXTRAS='[gcs]' --build-arg TOKENIZER=openai-community/gpt2 --tag IMAGE .
#
# For Beam, BASE must have the driver's versions of Python and Beam. For Ray or Spark, name their image.
# Kernels are compiled for the processor that builds the image, so build it on the workers' kind of machine.
# On another kind they are compiled again on first use.
ARG BASE=apache/beam_python3.11_sdk:2.79.0
FROM ${BASE}

ARG EXTRAS=
ARG TOKENIZER=
ENV NUMBA_CACHE_DIR=/opt/tokenmill-cache

USER root
COPY pyproject.toml README.md LICENSE /tmp/tokenmill/
COPY src /tmp/tokenmill/src
RUN pip install --no-cache-dir "/tmp/tokenmill${EXTRAS}" \
    && rm -rf /tmp/tokenmill \
    && tokenmill warm ${TOKENIZER:+--tokenizer "$TOKENIZER"} \
    && chmod -R a+rX "$NUMBA_CACHE_DIR"
# If BASE runs as another user, name that user again here.
