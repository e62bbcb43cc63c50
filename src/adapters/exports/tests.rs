use proptest::prelude::*;

use super::words::Fsid;
use super::*;

const CLEAN: &str = "# shares\n/srv/a 10.0.0.0/8(rw,sync) pi.lan(ro)\n\n\"/srv/my data\" *(ro,fsid=7)\n";
const TABLE: &str = "/srv/a\t10.0.0.0/8(rw,sync)\n/srv/a\tpi.lan(ro)\n/srv/my\\040data\t*(ro,fsid=7)\n";

fn read(text: &str) -> Result<Parsed, String> {
    let mut parsed = Parsed::default();
    parsed.add_text(text, |line| format!("line {line}"));
    parsed.bad_entries.problems.first().map(ToString::to_string).map_or(Ok(parsed), Err)
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let continued = CLEAN.replace(" pi.lan", " \\\n\tpi.lan");
    for saved in [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.trim_end().to_owned(),
        continued.replace('\n', " \r\n"),
        continued,
        format!("{} \\", CLEAN.trim_end()),
        CLEAN.replace("\"/srv/my data\"", "  /srv//my\\040data/"),
        CLEAN.replace("(ro)", "(ro,) # a \"comment \\"),
    ] {
        let parsed = read(&saved).unwrap();
        assert_eq!((render(&parsed.exports).as_str(), parsed.warnings), (TABLE, Problems::default()), "{saved:?}");
    }
}

#[test]
fn defaults_come_before_a_clients_own_options_and_the_last_word_counts() {
    let exports = read("/a -rw,async one two(ro)").unwrap().exports;
    assert_eq!(render(&exports), "/a\tone(rw,async)\n/a\ttwo(rw,async,ro)\n");
    assert_eq!((exports[0].has("rw"), exports[1].has("rw"), exports[1].has("async")), (true, false, true));
}

#[test]
fn what_would_be_open_to_the_world_by_accident_is_refused_with_the_line_that_was_meant() {
    for (line, meant) in [
        ("/data host (rw)", "/data host(rw)"),
        ("/data -sync one(ro) two (rw)", "/data -sync one(ro) two(rw)"),
        ("/data one(ro) (rw)", "/data one(ro) CLIENT(rw)"),
        ("/data (rw)", "/data CLIENT(rw)"),
        ("/data -ro", "/data -ro CLIENT"),
        ("/data", "/data CLIENT"),
    ] {
        let parsed = read(&format!("/other *(rw)\n{line}")).unwrap();
        assert_eq!(render(&parsed.exports), "/other\t*(rw)\n");
        let refusal = parsed.slips.first().unwrap().to_string();
        assert!(refusal.starts_with("line 2: ") && refusal.contains(&format!("`{meant}`")), "{refusal}");
        assert!(has_entries(line) && parsed.bad_entries.are_about("/data"));
    }
}

#[test]
fn exports_beyond_the_limit_are_counted_and_not_built() {
    let full = format!("/a{}\n", " x".repeat(MAX_EXPORTS));
    for (text, built, count) in [
        (full.clone(), MAX_EXPORTS, MAX_EXPORTS),
        (format!("{full}/b x"), MAX_EXPORTS, MAX_EXPORTS + 1),
        (format!("/b x\n{full}"), 1, MAX_EXPORTS + 1),
    ] {
        let parsed = read(&text).unwrap();
        assert_eq!((parsed.exports.len(), parsed.count), (built, count));
    }
    assert!(has_entries(&format!("/a y{}", " x".repeat(MAX_EXPORTS))) && has_entries("bad") && !has_entries("# /a"));
}

#[test]
fn an_error_names_the_line_and_the_cure() {
    for (text, expected) in [
        ("# a\r\n\r\ndata *", "line 3: bad path \"data\". Give an absolute path"),
        ("/a/../etc *", "line 1: bad path"),
        ("/a\\012/etc *", "with no control character"),
        ("/my\\ data *", "in double quotes"),
        ("\n\"/a *(rw)", "line 2: a quote is not closed"),
        ("/a\u{a0}host(rw)", "line 1: it holds a no-break space"),
        ("# a\r/b two(rw)\r", "line 1: it holds a carriage return with no line feed"),
        ("/a \\\n one(rw, sync)", "line 1: bad options \"one(rw,\". Write each client as"),
        ("/a *(no_rootsquash)", "the nearest is no_root_squash."),
        ("/a *(fsid)", "the nearest is fsid=."),
        ("/a *(fsid=x)", "give a number, a UUID or root"),
        ("/a *(sec=krb6)", "give sys, krb5"),
        ("/a *(sign_fh)", "Leave out sign_fh, which needs a key"),
        ("/a *(xprtsec=tls)", "Leave out xprtsec"),
        (&format!("/a{} x", " -rw".repeat(84)), "bad options \"x\". Give at most 250 bytes"),
        (&format!("/a{}", " -rw".repeat(84)), "bad options \"-rw\". Give at most 250 bytes"),
        ("/a 10.0.0.0/33", "bad client \"10.0.0.0/33\""),
        ("/a 10.0.0.256", "bad client"),
        ("/a one,two(rw)", "bad client"),
        ("/a /b *", "bad client \"/b\""),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(expected), "{text:?} gave {error}");
    }
}

#[test]
fn every_kind_of_client_is_taken() {
    for client in "* 10.1.2.3 10.0.0.0/255.0.0.0 fd00::/8 ::1 pi-1.lan *.lan pi[0-9] @pis gss/krb5p".split(' ') {
        assert_eq!(words::client(client).as_deref(), Ok(client));
    }
}

#[test]
fn spellings_of_one_fsid_are_equal() {
    for (one, other) in [("root", "0"), ("0x10", "16"), ("010", "8")] {
        assert!(Fsid::of(one).is_some() && Fsid::of(one) == Fsid::of(other), "{one}");
    }
    assert_eq!(Fsid::of("ABCDEF01-2345-6789-abcd-ef0123456789"), Some(Fsid::Uuid("abcdef0123456789".repeat(2))));
    assert_eq!(["", "-1", "09", "0x", "4294967296"].map(Fsid::of), [const { None }; 5]);
}

#[test]
fn a_fuzzed_file_is_refused_or_gives_a_table_that_means_the_same() {
    crate::fuzz::mutations(&[CLEAN, "/a -ro,sec=krb5:sys \\\n @b c (rw)\n/\\303\\251 ::1(mp=/a,refer=/b@c)"], |text| {
        let table = render(&read(text).unwrap_or_default().exports);
        assert_eq!(render(&read(&table).unwrap().exports), table);
    });
}

proptest! {
    #![proptest_config(crate::fuzz::config())]

    #[test]
    fn whatever_passes_as_a_path_a_client_and_options_stays_one_export(
        path in "/[a-z/ \"#()*,é\n\\\\-]{0,12}",
        client in "[a-c.*]{1,3}[(), \n\"#]?",
        options in "(rw|fsid=1|mp=/a)([,() \n](ro|sync))?",
    ) {
        if let (Ok(path), Ok(client), Ok(options)) = (words::path(&path), words::client(&client), words::options(&options)) {
            let exports = vec![Export { origin: "line 1".to_owned(), path, client, options }];
            prop_assert_eq!(read(&render(&exports)), Ok(Parsed { exports, count: 1, ..Parsed::default() }));
        }
    }
}
