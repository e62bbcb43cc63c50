mod bad_input;
mod drop_in;
mod places;
mod volumes;
