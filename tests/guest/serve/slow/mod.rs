mod bad_input;
mod drop_in;
mod hand_over;
mod metrics;
mod network;
mod places;
mod volumes;
