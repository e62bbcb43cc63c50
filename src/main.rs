use std::process::ExitCode;

fn main() -> ExitCode {
    nfsprep::commands::run().into()
}
