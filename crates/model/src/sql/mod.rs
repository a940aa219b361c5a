//! SQL as text: the tokens of any statement, and the two kinds of condition that users write.

mod condition;
mod lexer;
mod predicate;
mod tokens;

pub use condition::Condition;
pub use lexer::{Lexer, Mode, Token};
pub use predicate::{Comparison, Operand, Predicate, Test};
