# From the top of the checkout, it compiles Flakeline:
#   docker build -f ci/templates/Dockerfile -t flakeline .
# From a folder that holds a release archive, it unpacks that, and the builder needs no Rust:
#   docker build -f Dockerfile --build-arg BUILDER=debian:bookworm-slim -t flakeline .
# Name your client's own image in BASE, or add the client in an image on top. The base needs glibc and a shell.
ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM $BUILDER AS build
COPY . /source
RUN set -- /source/flakeline-*-linux-gnu.tar.gz; \
    if [ -e "$1" ]; then tar -xzf "$1" -C /usr/local/bin --strip-components 1 --wildcards '*/flakeline'; \
    else cargo install --locked --path /source/harness --root /usr/local; fi

FROM $BASE
RUN command -v curl || { apt-get update && apt-get install -y --no-install-recommends curl && rm -rf /var/lib/apt/lists/*; }
COPY --from=build /usr/local/bin/flakeline /usr/local/bin/
USER 65534:65534
# That user has no home, and the stacks for Go and Java need a place for what they compile.
ENV XDG_CACHE_HOME=/tmp/cache
WORKDIR /tmp
ENTRYPOINT ["flakeline"]
