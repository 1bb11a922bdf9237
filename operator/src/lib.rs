//! The controllers for RailPolicy and RailBenchmark.
