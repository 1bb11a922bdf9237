//! The page, in Chromium. `REPORT_PAGES=FOLDER` keeps the pages, to look at.

use std::{env, process::Command};

use super::*;

/// Loads each page in a frame, and writes down what the browser made of it.
const PROBE: &str = r##"<!doctype html><body><script>
const look = async (name) => {
  const frame = Object.assign(document.createElement("iframe"), {src: name + ".html", width: 1100, height: 800});
  await new Promise((loaded) => { frame.onload = loaded; document.body.append(frame); });
  const page = frame.contentDocument, all = (what) => [...page.querySelectorAll(what)];
  const width = (what) => page.querySelector(what).getBoundingClientRect().width;
  const seen = {
    verdict: page.querySelector("h1").innerText,
    fixIsOnTheFirstScreen: page.querySelector("#fix li").getBoundingClientRect().bottom < 800,
    screens: Math.ceil(page.documentElement.scrollHeight / 800),
    tooWide: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    foreign: all("script, img, link, iframe, [src]").length + frame.contentWindow.performance.getEntriesByType("resource").length,
    deadLinks: all("a").filter((link) => !page.getElementById(link.getAttribute("href").slice(1))).length,
    trees: all(".node").length,
    firstNode: page.querySelector(".node h3").firstChild.data,
    slowBar: Math.round(100 * width(".rail.Failed .solo") / width(".rail.Failed .bars")),
    colours: new Set(all(".heat g rect").map((cell) => getComputedStyle(cell).fill)).size,
    curves: all("#curves polyline").filter((line) => line.getBBox().width > 400).length,
  };
  frame.contentWindow.location.hash = page.querySelector("#fix a").hash;
  seen.linkOpensEvidence = page.querySelector("#evidence pre").checkVisibility();
  return seen;
};
Promise.all(["small", "large", "odd"].map(look)).catch(String).then((seen) => {
  document.body.textContent = JSON.stringify(seen).replace(/[<>&]/g, (it) => "\\u00" + it.charCodeAt().toString(16));
});
</script>"##;

#[test]
fn the_page_leads_with_the_verdict_fits_its_window_and_keeps_names_as_text() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = env::var_os("REPORT_PAGES").map_or(scratch.path().to_owned(), PathBuf::from);
    for (name, results) in [("small", &SMALL), ("large", &LARGE), ("odd", &ODDLY_NAMED)] {
        fs::write(folder.join(format!("{name}.html")), rendered(Format::Html, results)).unwrap();
    }
    fs::write(folder.join("probe.html"), PROBE).unwrap();
    let ran = Command::new("timeout")
        .args([
            "300",
            "chromium",
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--allow-file-access-from-files",
        ])
        .args([
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--no-proxy-server",
        ])
        .arg(format!("--user-data-dir={}", scratch.path().join("profile").display()))
        .args(["--dump-dom".as_ref(), folder.join("probe.html").as_os_str()])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&ran.stdout);
    let seen = printed.split_once("<body>[").and_then(|(_, rest)| rest.split_once("</body>"));
    let (seen, _) = seen.unwrap_or_else(|| panic!("run `scripts/install-tools browser`? {ran:?}"));
    let mut seen: Vec<Value> = serde_json::from_str(&format!("[{seen}")).unwrap();

    let screens: Vec<_> =
        seen.iter_mut().map(|page| page.as_object_mut().unwrap().remove("screens")).collect();
    assert!(screens[1].as_ref().and_then(Value::as_u64) <= Some(8), "{screens:?}");
    let page = |trees, first: &str, colours, curves| {
        json!({
            "verdict": "Failed", "fixIsOnTheFirstScreen": true, "tooWide": false, "foreign": 0, "deadLinks": 0,
            "trees": trees, "firstNode": first, "slowBar": 53, "colours": colours, "curves": curves,
            "linkOpensEvidence": true,
        })
    };
    let odd = printable(&format!("{ODD}1"));
    assert_eq!(seen, [page(4, "gpu-9", 2, 5), page(1000, "gpu-1", 1, 9), page(4, &odd, 2, 5)]);
}
