//! What `cargo xtask dist` builds, installed the way users install it.

pub mod slow {
    use std::fs::{self, File};
    use std::path::Path;
    use std::process::Command;
    use std::sync::LazyLock;

    use tempfile::TempDir;
    use xtask::command::{Run, cargo};
    use xtask::container::{Archive, Flavour};
    use xtask::dist::{AMD64, ARM64, Dist, Platform};
    use xtask::lab::{Guest, Image, STATIC_RUSTFLAGS, target_folder, turn_to_build};
    use xtask::{checkout, tools, workspace};

    pub static DIST: LazyLock<Dist> = LazyLock::new(|| Dist::for_tests().unwrap());

    /// Runs a program that only reads `file`, on this machine.
    #[track_caller]
    fn inspect(command: &str, file: &Path) -> String {
        let mut words = command.split(' ');
        Command::new(words.next().unwrap()).args(words).arg(file).read().unwrap()
    }

    fn commit() -> String {
        checkout::commit().unwrap()
    }

    #[test]
    fn packages_hold_the_right_files() {
        tools::debian(&["lintian", "rpm"]).unwrap();
        Command::new("sha256sum").current_dir(&DIST.folder).args(["--check", "SHA256SUMS"]).read().unwrap();
        for platform in [AMD64, ARM64] {
            let (deb, rpm) = (DIST.deb(platform), DIST.rpm(platform));
            inspect("lintian --fail-on error", &deb);
            assert_eq!(inspect("dpkg-deb --show --showformat=${Architecture}${Depends}", &deb), platform.name);
            assert_eq!(inspect("rpm -qp --queryformat %{ARCH}", &rpm), platform.machine);
            assert_eq!(inspect("rpm -qp --scripts", &rpm), "");
            assert_eq!(inspect("rpm -qp --configfiles", &rpm), "/etc/nfsprep/config.toml");

            let listed = inspect("rpm -qp --list", &rpm);
            let files: Vec<_> = listed.lines().filter(|file| !file.contains("/man1/nfsprep-")).collect();
            let expected = [
                "/etc/nfsprep/config.toml",
                "/usr/bin/nfsprep",
                "/usr/lib/systemd/system/nfsprep-provision@.service",
                "/usr/lib/systemd/system/nfsprep-serve.service",
                "/usr/lib/systemd/system/nfsprep-watch.service",
                "/usr/lib/systemd/system/nfsprep-watch@.service",
                "/usr/lib/systemd/system/nfsprep.service",
                "/usr/lib/systemd/system/nfsprep@.service",
                "/usr/share/bash-completion/completions/nfsprep",
                "/usr/share/doc/nfsprep/NOTICES.txt",
                "/usr/share/fish/vendor_completions.d/nfsprep.fish",
                "/usr/share/man/man1/nfsprep.1.gz",
                "/usr/share/zsh/site-functions/_nfsprep",
            ];
            assert_eq!(files, expected);
            let in_deb = inspect("dpkg-deb --contents", &deb);
            for file in expected {
                assert!(in_deb.contains(&file.replace("site-functions", "vendor-completions")), "{file}: {in_deb}");
            }

            let unpacked = tempfile::tempdir().unwrap();
            inspect(&format!("tar -C {} --strip-components=1 -xf", unpacked.path().display()), &DIST.tarball(platform));
            assert!(fs::read(unpacked.path().join("nfsprep")).unwrap() == fs::read(DIST.binary(platform)).unwrap());
            for unit in
                ["nfsprep@.service", "nfsprep-watch@.service", "nfsprep-serve.service", "nfsprep-provision@.service"]
            {
                assert!(unpacked.path().join(unit).is_file(), "the tarball lacks {unit}");
            }
        }
        let sbom: serde_json::Value =
            serde_json::from_slice(&fs::read(DIST.folder.join("nfsprep.cdx.json")).unwrap()).unwrap();
        let notices = fs::read_to_string(DIST.folder.join("NOTICES.txt")).unwrap();
        let names: Vec<_> =
            sbom["components"].as_array().unwrap().iter().map(|part| part["name"].as_str().unwrap()).collect();
        assert!(names.contains(&"rustls") && names.contains(&"glibc") && !names.contains(&"proptest"), "{names:?}");
        assert!(
            names.iter().all(|name| notices.contains(&format!("\n{name} ")))
                && notices.contains("Permission is hereby granted")
        );
        // A Raspberry Pi 5 has pages of 16 KiB.
        let segments = inspect("readelf --wide --program-headers", &DIST.binary(ARM64));
        let loaded: Vec<_> = segments.lines().filter(|line| line.contains(" LOAD ")).collect();
        assert!(!loaded.is_empty() && loaded.iter().all(|line| line.ends_with("0x10000")), "{segments}");
    }

    /// The files of a released image, once its labels and its nfsprep have been checked.
    fn unpack(flavour: Flavour, platform: Platform) -> TempDir {
        let archive = Archive::open(&DIST.image(flavour)).unwrap();
        let image = archive.image(platform).unwrap();
        let labels = &image.config["Labels"];
        assert_eq!(labels["org.opencontainers.image.version"], DIST.version);
        assert!(labels["org.opencontainers.image.revision"].as_str().unwrap().starts_with(&commit()));
        let root = tempfile::tempdir().unwrap();
        for layer in &image.layers {
            inspect(&format!("tar -C {} -xf", root.path().display()), layer);
        }
        let binary = fs::read(root.path().join("nfsprep")).unwrap();
        assert!(binary == fs::read(DIST.binary(platform)).unwrap(), "another binary for {}", platform.name);
        root
    }

    #[test]
    fn the_image_holds_only_the_binary_for_each_platform() {
        for platform in [AMD64, ARM64] {
            assert_eq!(inspect("ls -A", unpack(Flavour::Bare, platform).path()), "nfsprep");
        }
    }

    #[test]
    fn the_server_image_has_no_shell_and_accounts_for_each_package() {
        for (platform, machine) in [(AMD64, "X86-64"), (ARM64, "AArch64")] {
            let unpacked = unpack(Flavour::Server, platform);
            let root = unpacked.path();
            let programs = "e2fsck exportfs mke2fs nfsdcld rpc.idmapd rpc.mountd rpc.statd rpc.svcgssd rpcbind";
            assert_eq!(inspect("env LC_ALL=C ls", &root.join("usr/sbin")).replace('\n', " "), programs);
            assert!(!root.join("bin").exists() && !root.join("usr/bin").exists());
            assert!(inspect("readelf --file-header", &root.join("usr/sbin/rpc.mountd")).contains(machine));
            assert!(fs::read_to_string(root.join("etc/os-release")).unwrap().contains("VERSION_ID=\"13\""));

            // As a scanner does, ask dpkg's list.
            let mut query = Command::new("dpkg-query");
            query.arg("--admindir").arg(root.join("var/lib/dpkg")).args(["--show", "--showformat=${Package}\n"]);
            let packages = query.read().unwrap();
            for package in ["libc6", "libtirpc3t64", "nfs-common", "nfs-kernel-server", "rpcbind"] {
                assert!(packages.lines().any(|listed| listed == package), "no {package} in\n{packages}");
            }
            for package in packages.lines() {
                assert!(root.join("usr/share/doc").join(package).join("copyright").is_file(), "{package}");
            }
            assert!(root.join("usr/share/common-licenses/GPL-2").is_file());
        }
    }

    #[test]
    fn the_arm64_server_image_serves_a_mount() {
        let root = unpack(Flavour::Server, ARM64);
        let files = tempfile::NamedTempFile::new().unwrap();
        Command::new("tar").arg("-cf").arg(files.path()).arg("-C").arg(root.path()).arg(".").run().unwrap();
        let guest = Guest::without_nfsprep(Image::Arm64);
        guest.put_file(files.path(), "/lab/image.tar");
        // This guest has no container runtime, so systemd makes the image the root. It waits until `serve` is ready.
        guest
            .sh("mkdir image /mnt; busybox tar -xf image.tar -C image; chmod 777 /srv/share
                 systemd-run --unit nfs --service-type notify -p TimeoutStartSec=300 -p RootDirectory=/lab/image \
                   -p MountAPIVFS=yes -p BindPaths='/srv/share /srv/state:/var/lib/nfs' \
                   /nfsprep serve /srv/share --allow 127.0.0.1 --prepare || { journalctl -u nfs; false; }")
            .ok();
        guest.sh("busybox cmp /proc/$(busybox pidof rpc.mountd)/exe image/usr/sbin/rpc.mountd").ok();
        // Nor has it mount.nfs, so the kernel is given the address.
        for (version, options) in [("3", "nolock,tcp"), ("4.2", "clientaddr=127.0.0.1")] {
            guest
                .sh(&format!(
                    "mount -t nfs -o vers={version},addr=127.0.0.1,{options} 127.0.0.1:/srv/share /mnt
                     uname -m >/mnt/v{version}; umount /mnt; cat /srv/share/v{version}"
                ))
                .ok()
                .is("aarch64");
        }
        guest.sh("systemctl stop nfs; ss -Hlntu | grep -E ':(111|2049) '").exits(1);
    }

    #[test]
    fn an_arm64_host_is_prepared_over_ssh() {
        let binary = File::open(DIST.binary(ARM64)).unwrap();
        let guest = Guest::without_nfsprep(Image::Arm64);
        guest.sh("uname -m; systemctl is-active rpcbind.socket").ok().is("aarch64\nactive");
        guest.command("cat >nfsprep; chmod +x nfsprep").stdin(binary).run().unwrap();

        guest.sh("./nfsprep --version").ok().prints(&commit());
        guest.sh("./nfsprep check server").exits(3);
        guest.sh("./nfsprep doctor --server localhost").prints("portmapper");
        guest.sh("./nfsprep apply server").ok();
        guest.sh("cat /proc/sys/fs/inotify/max_user_{instances,watches}").ok().is("512\n524288");
        guest.sh("systemctl is-enabled rpcbind.{socket,service}").is("masked\nmasked");
        guest.sh("ss -Hlntu 'sport = :111'").ok().is("");
        guest.sh("cat /proc/fs/nfsd/versions").ok().prints("+3 -4");
        guest.sh("./nfsprep check server; ./nfsprep revert").ok();
        guest.sh("ss -Hlnt 'sport = :111'").ok().prints(":111");
    }

    /// Stands in for a unit that must find the node ready: it fails if it starts too early.
    fn needs_a_ready_node(names: &str) -> String {
        format!(
            "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/bin/nfsprep check {names}\n\
             [Install]\nWantedBy=multi-user.target\n"
        )
    }

    fn with_the_deb(image: Image) -> Guest {
        let deb = DIST.deb(AMD64);
        let guest = Guest::without_nfsprep(image);
        guest.put_file(deb, "/lab/nfsprep.deb");
        // ss comes first, since it loads modules of its own.
        let state = "ss -Hlntu | sort; sysctl fs.inotify; lsmod | cut -d' ' -f1 | sort; find /etc/systemd | sort";
        let before = guest.sh(state).ok().stdout;
        guest.sh("dpkg -i nfsprep.deb").ok();
        guest.sh(state).ok().is(&before);
        guest
    }

    #[track_caller]
    fn assert_clean_boot(guest: &Guest) {
        guest
            .sh("journalctl -b -u 'nfsprep*' >&2; systemctl --failed --no-legend; systemctl is-system-running")
            .is("running");
        guest.sh("journalctl -b _PID=1").ok().lacks("ordering cycle");
    }

    #[test]
    fn units_install_the_client_and_prepare_the_server_during_boot() {
        let mut guest = with_the_deb(Image::Debian12);
        guest.nfsprep("--version").ok().prints(&commit());
        guest
            .sh("systemd-analyze verify --man=no nfsprep{,-watch}{,@client,@host-server,@server}.service 2>&1")
            .ok()
            .is("");
        guest
            .sh("bash -n /usr/share/bash-completion/completions/nfsprep; zcat /usr/share/man/man1/nfsprep-apply.1.gz")
            .ok()
            .prints("lockd");

        guest.put("/etc/systemd/system/k3s.service", needs_a_ready_node("server client"));
        guest.sh("cp /etc/nfsprep/config.toml shipped.toml; echo 'jobs = [\"server\"]' >/etc/nfsprep/config.toml").ok();
        guest.sh("systemctl enable nfsprep@client nfsprep k3s").ok();
        guest.reboot();
        assert_clean_boot(&guest);
        guest
            .sh("systemctl is-active k3s; dpkg-query -W -f '${Status}' nfs-common")
            .ok()
            .is("active\ninstall ok installed");
        guest.sh("ss -Hlntu 'sport = :111'; cat /proc/sys/fs/inotify/max_user_watches").ok().is("524288");
        guest.nfsprep("check server client").ok();

        // Every key of the shipped file is one that nfsprep knows.
        guest.sh(r"sed -E 's/^#([a-z])/\1/; /^package/d' shipped.toml >all.toml").ok();
        guest.nfsprep("check --config all.toml").ok().prints("ensure-nfs");
    }

    #[test]
    fn units_run_before_the_hosts_server_and_its_mounts() {
        let mut guest = with_the_deb(Image::Debian13Nfs);
        guest.put(
            "/etc/nfsprep/config.toml",
            "jobs = [\"tune-inotify\"]\nlockd-port = 4045\ninterval = \"2s\"\npersist = true\n",
        );
        guest.put("/etc/systemd/system/kubelet.service", needs_a_ready_node("host-server"));
        guest
            .sh("SYSTEMD_OFFLINE=1 apt-get install -y --no-install-recommends nfs-kernel-server
                 echo '/srv/share 127.0.0.1(rw,no_subtree_check)' >/etc/exports
                 echo '127.0.0.1:/srv/share /mnt nfs vers=3 0 0' >>/etc/fstab
                 systemctl enable nfsprep@host-server nfsprep-watch@client nfsprep-watch kubelet")
            .ok();
        guest.reboot();
        assert_clean_boot(&guest);
        // lockd takes its pin only if that was set before the server or the mount started it.
        guest.sh("findmnt -no FSTYPE /mnt; rpcinfo -p | awk '/nlockmgr/ { print $4 }' | sort -u").ok().is("nfs\n4045");
        guest.nfsprep("check host-server client").ok();
        guest.sh("systemctl show --value -p StatusText nfsprep-watch").is("The node is ready");

        let fed = "systemctl show --value -p WatchdogTimestampMonotonic nfsprep-watch@client";
        let first = guest.sh(fed).ok().stdout;
        guest.wait_until(&format!("[ $({fed}) -gt {} ]", first.trim()));
        guest.sh("systemctl show --value -p NRestarts nfsprep-watch@client").ok().is("0");
        guest
            .sh("systemctl stop nfsprep-watch@client; systemctl show --value -p Result nfsprep-watch@client")
            .ok()
            .is("success");
    }

    #[test]
    fn cargo_installs_from_git() {
        let (root, commit) = (tempfile::tempdir().unwrap(), commit());
        let turn = turn_to_build().unwrap();
        // The tests' own profile, target and build folder, so that the dependencies are not built again.
        let mut install = cargo();
        install.args(["install", "--locked", "--profile=lab", "--git", &format!("file://{}", workspace().display())]);
        // Cargo takes a git checkout as never changing, so with no commit named it would install its build of an earlier one.
        install.args(["--rev", &commit, "--target", &AMD64.target()]).env("RUSTFLAGS", STATIC_RUSTFLAGS);
        install.env("CARGO_TARGET_DIR", target_folder().unwrap()).arg("--root").arg(root.path()).read().unwrap();
        drop(turn);

        let guest = Guest::without_nfsprep(Image::Debian13);
        guest.put_file(root.path().join("bin/nfsprep"), "/usr/local/bin/nfsprep");
        guest.nfsprep("--version").ok().prints(&commit);
        guest.nfsprep("tune-inotify").ok();
        guest.sh("cat /proc/sys/fs/inotify/max_user_instances").ok().is("512");
    }
}
