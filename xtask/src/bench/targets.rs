//! Figures beside their targets.

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Targets {
    missed: usize,
}

impl Targets {
    pub fn judge(&mut self, measure: &str, figure: f64, unit: &str, at_most: f64) {
        self.show(measure, figure, unit, &format!("at most {at_most}{unit}"), figure <= at_most);
    }

    pub fn judge_floor(&mut self, measure: &str, figure: f64, at_least: f64) {
        self.show(measure, figure, "", &format!("at least {at_least}"), figure >= at_least);
    }

    fn show(&mut self, measure: &str, figure: f64, unit: &str, target: &str, is_met: bool) {
        self.missed += usize::from(!is_met);
        let verdict = if is_met { "met" } else { "MISSED" };
        println!("  {measure}: {}{unit} (target: {target}, {verdict})", (figure * 1e4).round() / 1e4);
    }

    pub fn all_met(&self) -> Result<()> {
        ensure!(self.missed == 0, "targets missed: {}", self.missed);
        Ok(())
    }
}
