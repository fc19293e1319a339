# Build from the top of the checkout: docker build --file deploy/Dockerfile --tag sigserve .
ARG BASE=python:3.12-slim
FROM $BASE

COPY pyproject.toml requirements.lock README.md LICENSE /tmp/sigserve/
COPY src /tmp/sigserve/src
RUN pip install --no-cache-dir --constraint /tmp/sigserve/requirements.lock "/tmp/sigserve[stores]" \
    && rm -r /tmp/sigserve \
    && useradd --uid 10001 --create-home sigserve \
    && install --directory --owner sigserve /cache /models
COPY deploy/entrypoint.sh /usr/local/bin/entrypoint.sh

# As in the stock image, the model is $MODEL_BASE_PATH/$MODEL_NAME.
ENV MODEL_BASE_PATH=/models MODEL_NAME=model SIGSERVE_CACHE_DIR=/cache SIGSERVE_STATE_DIR=/cache/state
USER 10001
EXPOSE 8500 8501
ENTRYPOINT ["sh", "/usr/local/bin/entrypoint.sh"]
