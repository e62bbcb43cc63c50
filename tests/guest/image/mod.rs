//! The real server image, around this checkout's nfsprep, under real runtimes and against other clients.

// All of them, since each builds the image and unpacks it on an emulated processor.
mod slow;
