stack: main
scenarios:
  - scenario_id: refund
    session:
      - { role: user, content: Refund order 7. }
      - role: assistant
        tool_calls: [{ id: a, type: function, function: { name: refund, arguments: '{"order": "7"}' } }]
      - { role: tool, tool_call_id: a, content: accepted }
      - { role: assistant, content: It is refunded. }
    turns: [{ expected_response: Refunded. }]
    expected_trajectory: [{ name: refund, arguments: { order: { $regex: "7" } } }]
    assertions: [The agent confirms the refund.]
