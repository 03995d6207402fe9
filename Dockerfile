FROM python:3.11-slim

# Triton builds a small launcher with a C compiler when a GPU kernel first runs.
# Liberation Serif stands in for Times in figures.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev fonts-liberation \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /source
COPY constraints.txt .
RUN pip install --no-cache-dir --constraint constraints.txt torch
COPY pyproject.toml README.md LICENSE ./
COPY optbench optbench
RUN pip install --no-cache-dir --constraint constraints.txt '.[baselines]'

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 optbench \
    && install -d -o optbench -g optbench /artifacts /data
USER optbench
WORKDIR /home/optbench
CMD ["optbench", "serve", "--host", "0.0.0.0"]
