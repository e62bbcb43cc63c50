//! A list of problems that stays short, however long the file that has them.

use crate::problem::Problem;

const MAX_KEPT: usize = 100;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Problems {
    kept: Vec<Problem>,
    left_out: usize,
}

impl Problems {
    /// `problem` is called only if there is room for it.
    pub fn add(&mut self, problem: impl FnOnce() -> Problem) {
        if self.kept.len() < MAX_KEPT {
            self.kept.push(problem());
        } else {
            self.left_out += 1;
        }
    }

    pub fn first(&self) -> Option<&Problem> {
        self.kept.first()
    }

    /// Ends with a count of those that were left out. `plural` names them, such as "warnings".
    pub fn into_list(mut self, plural: &str) -> Vec<Problem> {
        if self.left_out > 0 {
            let cause = format!("the exports have more {plural} than the first {MAX_KEPT}: {} more", self.left_out);
            self.kept.push(Problem::new(cause, "Correct those that are shown, and the next ones will be."));
        }
        self.kept
    }
}
