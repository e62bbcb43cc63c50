//! Figures beside their targets.

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Targets {
    missed: usize,
}

impl Targets {
    pub fn judge(&mut self, measure: &str, figure: f64, unit: &str, at_most: f64) {
        let verdict = if figure <= at_most { "met" } else { "MISSED" };
        self.missed += usize::from(figure > at_most);
        println!("  {measure}: {}{unit} (target: at most {at_most}{unit}, {verdict})", (figure * 1e4).round() / 1e4);
    }

    pub fn all_met(&self) -> Result<()> {
        ensure!(self.missed == 0, "targets missed: {}", self.missed);
        Ok(())
    }
}
