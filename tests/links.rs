//! Every link of the manual leads to a page, and to a heading that it has.

use std::fs;
use std::path::{Path, PathBuf};

fn anchor(heading: &str) -> String {
    let kept = heading.trim_start_matches(['#', ' ']).chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let has_it = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == fragment);
    fs::read_to_string(target).is_ok_and(|text| fragment.is_empty() || has_it(text))
}

#[test]
fn no_link_is_broken() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages: Vec<PathBuf> = fs::read_dir(top.join("docs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    pages.extend(["README.md", "CHANGELOG.md", "manifests/README.md"].map(|page| top.join(page)));
    let mut broken = Vec::new();
    for page in &pages {
        let text = fs::read_to_string(page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        broken.extend(
            links.filter(|link| !leads_somewhere(page, link)).map(|link| format!("{}: {link}", page.display())),
        );
    }
    assert_eq!(broken, [""; 0]);
}
