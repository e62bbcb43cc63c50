# Holds only the static binary. `cargo xtask dist` builds the binaries, and this image as dist/nfsprep-image.tar.
FROM scratch
ARG TARGETARCH
ARG VERSION=unknown
ARG REVISION=unknown
LABEL org.opencontainers.image.title="nfsprep" \
      org.opencontainers.image.description="Gets a Linux node ready for NFS, verifies it, and can undo its work" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION"
COPY dist/$TARGETARCH/nfsprep /nfsprep
ENV PATH=/
ENTRYPOINT ["/nfsprep"]
