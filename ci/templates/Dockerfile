# From the top of the checkout: docker build -f ci/templates/Dockerfile -t flakeline .
# Add your own client in an image on top. `flakeline doctor` names the flags that allow the sandbox.
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/harness --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends curl && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/flakeline /usr/local/bin/
USER 65534:65534
WORKDIR /tmp
ENTRYPOINT ["flakeline"]
